/** A logger that keeps its lines. */
export function recorder() {
  const lines: string[] = [];
  return { lines, logger: { warn: (line) => lines.push(line) } };
}

/** The results of calls that are made one after the other. */
export async function inTurn(...calls) {
  const results = [];
  for (const call of calls) results.push(await call());
  return results;
}
