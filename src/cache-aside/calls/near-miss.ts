/** The known name that `name` is probably a misspelling of. Names that differ only in a number are meant to. */
export function nearMiss(name: string, known: Iterable<string>): string | undefined {
  const letters = (text: string): string => text.replace(/\d+/g, '');
  const edits = name.length < 8 ? 1 : 2;
  for (const other of known) {
    if (letters(other) !== letters(name) && isWithin(name.toLowerCase(), other.toLowerCase(), edits)) return other;
  }
  return undefined;
}

/** Whether so many characters added, dropped, changed or swapped turn one text into the other. */
function isWithin(a: string, b: string, edits: number): boolean {
  if (a === b) return true;
  if (edits === 0 || Math.abs(a.length - b.length) > edits) return false;
  let at = 0;
  while (a[at] === b[at]) at++;
  const skip = (inA: number, inB: number): boolean => isWithin(a.slice(at + inA), b.slice(at + inB), edits - 1);
  return skip(1, 1) || skip(1, 0) || skip(0, 1) || (a[at] === b[at + 1] && a[at + 1] === b[at] && skip(2, 2));
}
