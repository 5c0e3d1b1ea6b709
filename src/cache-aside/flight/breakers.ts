import CircuitBreaker from 'opossum';
import { ignore } from '../../base/errors.js';
import type { BreakerOptions } from '../api.js';
import { CircuitOpenError } from '../errors.js';
import type { BreakerState, Reporter } from '../events.js';
import type { Call } from './caller.js';

interface Circuit {
  breaker: CircuitBreaker<[failed: boolean], void>;
  lastError: unknown;
  failedAt: number;
  /** Whose load is the one that a half-open circuit lets through. */
  probe: object | undefined;
}

const MAX_CIRCUITS = 1000;

/**
 * A circuit breaker for each name. A name has one only from a failure until a quiet window has passed, so healthy loads
 * pay nothing. opossum is told of a load when it ends: counted from its start, a long timeout would miss the window.
 */
export class Breakers {
  readonly #options: Required<BreakerOptions> | undefined;
  readonly #reporter: Reporter;
  readonly #circuits = new Map<string, Circuit>();

  constructor(options: Required<BreakerOptions> | undefined, reporter: Reporter) {
    this.#options = options;
    this.#reporter = reporter;
  }

  get states(): Record<string, BreakerState> {
    return Object.fromEntries(
      [...this.#circuits].map(([name, { breaker }]) => [
        name,
        breaker.opened ? 'open' : breaker.halfOpen ? 'half-open' : 'closed',
      ]),
    );
  }

  /** The error for a load that may not start now. */
  refusal(call: Call): CircuitOpenError | undefined {
    const { name } = call.settings;
    const circuit = this.#circuits.get(name);
    if (circuit === undefined || circuit.breaker.closed) return undefined;
    if (circuit.breaker.halfOpen && (circuit.probe ?? ownerOf(call)) === ownerOf(call)) return undefined;
    return new CircuitOpenError(name, { key: call.key, cause: circuit.lastError });
  }

  /** The call's loader is going to run. */
  begin(call: Call): void {
    const circuit = this.#circuits.get(call.settings.name);
    if (circuit?.breaker.halfOpen) circuit.probe ??= ownerOf(call);
  }

  end(call: Call, failed: boolean, error: unknown): void {
    const { name } = call.settings;
    const circuit = this.#circuits.get(name) ?? (failed ? this.#open(name) : undefined);
    const isProbe = circuit?.probe === ownerOf(call);
    // A load from before the circuit opened says nothing about now.
    if (circuit === undefined || !(isProbe || circuit.breaker.closed)) return;
    if (failed) {
      circuit.lastError = error;
      circuit.failedAt = performance.now();
    } else if (!isProbe && performance.now() - circuit.failedAt > (this.#options?.windowMs ?? 0)) {
      this.#drop(name);
      return;
    }
    circuit.breaker.fire(failed).catch(ignore);
  }

  close(): void {
    for (const name of this.#circuits.keys()) this.#drop(name);
  }

  #open(name: string): Circuit | undefined {
    if (this.#options === undefined || this.#circuits.size >= MAX_CIRCUITS) return undefined;
    const breaker = new CircuitBreaker(outcomeOf, {
      errorThresholdPercentage: this.#options.errorThresholdPercentage,
      volumeThreshold: this.#options.volumeThreshold,
      rollingCountTimeout: this.#options.windowMs,
      resetTimeout: this.#options.resetTimeoutMs,
      timeout: false,
      rollingPercentilesEnabled: false,
      enableSnapshots: false,
    });
    const circuit: Circuit = { breaker, lastError: undefined, failedAt: 0, probe: undefined };
    const report = (state: BreakerState): void => {
      circuit.probe = undefined;
      // Its window still holds the old failures, with which a single new one would open it again.
      if (state === 'closed') this.#drop(name);
      this.#reporter.emit('breaker', { name, state });
    };
    breaker.on('open', () => report('open'));
    breaker.on('halfOpen', () => report('half-open'));
    breaker.on('close', () => report('closed'));
    this.#circuits.set(name, circuit);
    return circuit;
  }

  #drop(name: string): void {
    this.#circuits.get(name)?.breaker.shutdown();
    this.#circuits.delete(name);
  }
}

/** The keys of a batch are one load. */
function ownerOf(call: Call): object {
  return typeof call.loader === 'function' ? call : call.loader;
}

const FAILED = new Error('The load failed');

/** Throws at once, so that the breaker has opened by the time the failed call's caller goes on. */
function outcomeOf(failed: boolean): Promise<void> {
  if (failed) throw FAILED;
  return Promise.resolve();
}
