// Locks in memory exclude nobody in another process or thread, and nothing would show it.
import cluster from 'node:cluster';
import { isMainThread } from 'node:worker_threads';
import { UsageError } from '../../../base/errors.js';
import type { Log } from '../../../base/logger.js';
import { isDevelopment } from '../../../base/options.js';
import type { LockStore } from '../../store.js';
import { memoryStore } from './index.js';

const FIX = 'Give a shared store, as in { store: redisStore(redis) }, or ask for { store: memoryStore() }';
/** Set by Kubernetes, AWS Lambda, Cloud Run, Azure Functions, Vercel and Heroku. */
const SCALING_HOSTS = [
  'KUBERNETES_SERVICE_HOST',
  'AWS_LAMBDA_FUNCTION_NAME',
  'K_SERVICE',
  'FUNCTIONS_WORKER_RUNTIME',
  'VERCEL',
  'DYNO',
];

/** The error for a process that is surely one of several. */
function refusal(): UsageError | undefined {
  const refuse = (where: string): UsageError =>
    new UsageError('INVALID_OPTION', `Locks without a store would exclude nobody outside this ${where}. ${FIX}`);
  if (cluster.isWorker) return refuse('cluster worker');
  // Test runners put each file in a thread.
  if (!isMainThread && process.env.NODE_ENV !== 'test') return refuse('worker thread');
  return Number(process.env.NODE_APP_INSTANCE) > 0 ? refuse('PM2 instance') : undefined;
}

/** The store of a `createLocks` that names none. Where other processes are likely but not certain, it warns. */
export function defaultStore(log: Log): LockStore {
  const error = refusal();
  if (error) throw error;
  if (!isDevelopment() && (process.send || SCALING_HOSTS.some((name) => process.env[name]))) {
    log.once(
      'alone',
      `Locks without a store exclude nobody in other processes, and this one may have siblings. ${FIX}`,
    );
  }
  return memoryStore();
}

/** For locks that a framework makes whether or not the app uses them: in a worker, it is their use that is refused. */
export function standbyStore(): LockStore {
  const error = refusal();
  return Object.assign(memoryStore(), error && { acquire: () => Promise.reject(error) });
}
