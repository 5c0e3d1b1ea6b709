import { StoreUnavailableError } from '../../../base/errors.js';

/** Once a majority has answered without agreeing, the rest get this long by default. They may be frozen. */
const STRAGGLER_MS = 50;

export const majorityOf = (nodes: number): number => Math.floor(nodes / 2) + 1;

/**
 * Collects the nodes' answers until a majority has given one and `isDecided`, or no more are to be expected.
 * Rejects as soon as a majority cannot answer.
 */
export function vote<T>(
  ballots: Promise<T>[],
  isDecided: (answers: T[]) => boolean = () => true,
  stragglerMs = STRAGGLER_MS,
): Promise<T[]> {
  const majority = majorityOf(ballots.length);
  const answers: T[] = [];
  let failures = 0;
  let timer: NodeJS.Timeout | undefined;
  return new Promise((resolve, reject) => {
    const finish = (): void => {
      clearTimeout(timer);
      resolve([...answers]);
    };
    const count = (): void => {
      if (answers.length < majority) return;
      if (isDecided(answers) || answers.length + failures === ballots.length) finish();
      // After a blocked event loop the timer comes before answers that have long arrived, so those get a turn.
      else timer ??= setTimeout(() => setImmediate(finish), stragglerMs);
    };
    for (const ballot of ballots) {
      ballot.then(
        (answer) => {
          answers.push(answer);
          count();
        },
        (cause) => {
          if (++failures <= ballots.length - majority) return count();
          const message = `${failures} of ${ballots.length} Redlock nodes failed, so there is no majority`;
          reject(new StoreUnavailableError(message, { cause }));
        },
      );
    }
  });
}
