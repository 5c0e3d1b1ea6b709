// What a string costs on V8's heap. A string that was cut from another keeps all of that one alive, and it takes two
// bytes a character if any character of that one needs them.

const WIDE = /[\u0100-\uffff]/;
/** V8 copies a shorter slice by itself. */
const MIN_SLICE_LENGTH = 13;
const HEADER_BYTES = 16;

/** The same text in one piece of its own, which keeps no other string alive. Call it on text that is kept for long. */
export function detach(text: string): string {
  if (text.length < MIN_SLICE_LENGTH) return text;
  // Unlike UTF-8, both of these keep a lone surrogate.
  const encoding = WIDE.test(text) ? 'utf16le' : 'latin1';
  return Buffer.from(text, encoding).toString(encoding);
}

/** The heap that a string takes if it came from `detach` or `JSON.parse`. */
export function textBytes(text: string): number {
  return HEADER_BYTES + ((text.length * (WIDE.test(text) ? 2 : 1) + 7) & ~7);
}
