import type { Clock } from '../../base/clock.js';
import type { BreakerOptions } from '../api.js';
import { CircuitOpenError } from '../errors.js';
import type { BreakerState } from '../events.js';
import type { Call } from './call.js';

const MAX_NAMES = 1000;
/** The window moves on in this many steps. */
const BUCKETS = 10;

/** One name's loads in the window, and its state. */
class Circuit {
  state: BreakerState = 'closed';
  /** Oldest first. */
  buckets: { until: number; loads: number; failures: number }[] = [];
  lastError: unknown;
  /** The source of the one load that a half-open circuit lets through. */
  probe: object | undefined;
  timer: NodeJS.Timeout | undefined;
}

/** A circuit breaker for each name. A load counts when it ends: from its start, a long timeout would miss the window. */
export class Breakers {
  readonly #options: Required<BreakerOptions> | undefined;
  readonly #clock: Clock;
  readonly #onChange: (name: string, state: BreakerState) => void;
  readonly #circuits = new Map<string, Circuit>();

  constructor(
    options: Required<BreakerOptions> | undefined,
    clock: Clock,
    onChange: (name: string, state: BreakerState) => void,
  ) {
    this.#options = options;
    this.#clock = clock;
    this.#onChange = onChange;
  }

  /** For the names with a recent failure. */
  get states(): Record<string, BreakerState> {
    const troubled = [...this.#circuits].filter(([, circuit]) => this.#isTroubled(circuit));
    return Object.fromEntries(troubled.map(([name, { state }]) => [name, state]));
  }

  /** The error for a load that may not start now. The keys of one `source` are one load. */
  refusal({ key, settings: { name } }: Call, source: object): CircuitOpenError | undefined {
    const circuit = this.#circuits.get(name);
    if (circuit === undefined || circuit.state === 'closed') return undefined;
    if (circuit.state === 'half-open' && (circuit.probe ?? source) === source) return undefined;
    return new CircuitOpenError(name, { key, cause: circuit.lastError });
  }

  /** A load is going to run. */
  begin(name: string, source: object): void {
    const circuit = this.#circuits.get(name);
    if (circuit?.state === 'half-open') circuit.probe ??= source;
  }

  end(name: string, source: object, hasFailed: boolean, error: unknown, now: number): void {
    const options = this.#options;
    const circuit = options && (this.#circuits.get(name) ?? this.#add(name));
    // A load from before the circuit opened says nothing about now.
    if (!options || !circuit || (circuit.state !== 'closed' && circuit.probe !== source)) return;
    if (hasFailed) circuit.lastError = error;
    if (circuit.state !== 'closed') {
      this.#change(name, circuit, hasFailed ? 'open' : 'closed');
      return;
    }
    let bucket = circuit.buckets.at(-1);
    if (bucket === undefined || now >= bucket.until) {
      bucket = { until: now + options.windowMs / BUCKETS, loads: 0, failures: 0 };
      circuit.buckets = [...circuit.buckets.filter(({ until }) => until > now - options.windowMs), bucket];
    }
    bucket.loads++;
    if (!hasFailed) return;
    bucket.failures++;
    const total = (field: 'loads' | 'failures'): number => circuit.buckets.reduce((sum, each) => sum + each[field], 0);
    const isTripped = total('failures') * 100 > total('loads') * options.errorThresholdPercentage;
    if (isTripped && total('loads') >= options.volumeThreshold) this.#change(name, circuit, 'open');
  }

  close(): void {
    for (const { timer } of this.#circuits.values()) clearTimeout(timer);
    this.#circuits.clear();
  }

  #change(name: string, circuit: Circuit, state: BreakerState): void {
    Object.assign(circuit, { state, probe: undefined, buckets: [] });
    if (state === 'open') {
      circuit.timer = setTimeout(() => this.#change(name, circuit, 'half-open'), this.#options?.resetTimeoutMs).unref();
    }
    this.#onChange(name, state);
  }

  /** When there are too many names, the oldest one makes room unless it has trouble. */
  #add(name: string): Circuit | undefined {
    if (this.#circuits.size >= MAX_NAMES) {
      const [oldest, circuit] = this.#circuits.entries().next().value as [string, Circuit];
      this.#circuits.delete(oldest);
      if (this.#isTroubled(circuit)) return void this.#circuits.set(oldest, circuit);
    }
    const circuit = new Circuit();
    this.#circuits.set(name, circuit);
    return circuit;
  }

  #isTroubled({ state, buckets }: Circuit): boolean {
    const windowStart = this.#clock.now() - (this.#options?.windowMs ?? 0);
    return state !== 'closed' || buckets.some(({ until, failures }) => failures > 0 && until > windowStart);
  }
}
