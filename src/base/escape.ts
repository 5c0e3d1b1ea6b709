// Lone surrogates have no UTF-8 form, so two different keys would reach a server as the same bytes.
// Braces would choose a Redis Cluster slot.
const UNSAFE = /[%{}\p{Surrogate}]/gu;
const MAYBE_UNSAFE = /[%{}\ud800-\udfff]/;

/** Makes any string safe inside a server's key. Different strings stay different. */
export function escapeKey(text: string): string {
  if (!MAYBE_UNSAFE.test(text)) return text;
  return text.replace(UNSAFE, (unit) => `%${unit.charCodeAt(0).toString(16).padStart(4, '0')}`);
}

/** `escapeKey` for a namespace, which a colon then ends. */
export function escapeNamespace(text: string): string {
  return escapeKey(text).replaceAll(':', '%003a');
}

export function unescapeKey(text: string): string {
  return text.replace(/%([0-9a-f]{4})/g, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)));
}
