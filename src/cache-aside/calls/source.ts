// What the source text of a user's function shows. Nothing else can tell what a closure has captured.

const ARROW = /^(async\b\s*)?(\(|[\w$]+\s*=>)/;
/** Strings, templates and comments. */
const TEXT = /(['"`])(?:\\.|(?!\1)[^\\])*\1|\/\/.*|\/\*[\s\S]*?\*\//g;
const EXPRESSION = /(?<=\$\{)[^}`]*/g;
/** Parameter lists, and what `const`, `let` and `var` declare. */
const DECLARATIONS = /^[^{]*?\([^)]*\)\s*(?=\{)|\([^()]*\)\s*=>|[\w$]+\s*=>|\b(?:const|let|var)\b[^=;]*?(?:=|\bof\b)/g;
/** A variable. It is no property, no key in an object literal, and not the start of a call that has arguments. */
const VARIABLE = /(?<![\w$#]|[^.]\.|[{,]\s*(?=[\w$]+\s*:))(?:_?this\d?\b|[a-z_$][\w$]*\b(?![\w$.]*\)?\(\s*[^\s)]))/gi;
const CONSTANT = /^[A-Z][A-Z\d_]{2,}$/;
const KEYWORDS = new Set('return if else for of in new typeof instanceof void null true false arguments'.split(' '));

/** A function's code. All bound functions have the same text, so their names count too. */
export function sourceOf(fn: object): string {
  const source = Function.prototype.toString.call(fn);
  return isBound(fn) ? `${(fn as () => unknown).name} ${source}` : source;
}

/** Whether it matters on which object the function is called. */
export function usesThis(fn: object): boolean {
  const source = sourceOf(fn);
  return !ARROW.test(source) && /\b(this|super)\b/.test(source);
}

/**
 * Whether a function may read something besides its arguments, as `(id) => [tenant, id]` does. Globals, constants in
 * capitals and helpers that are given arguments do not count: they are the same for every copy of the function.
 */
export function readsBeyondArguments(fn: object): boolean {
  if (isBound(fn)) return true;
  const source = sourceOf(fn);
  if (source.includes('[native code]')) return false;
  const code = withoutText(source);
  const declared = new Set(
    code
      .match(DECLARATIONS)
      ?.join(' ')
      .match(/[\w$]+/g),
  );
  const isKnown = (name: string): boolean => KEYWORDS.has(name) || CONSTANT.test(name) || name in globalThis;
  return code.match(VARIABLE)?.some((name) => !declared.has(name) && !isKnown(name)) ?? false;
}

/** Of a template, its expressions stay. */
function withoutText(source: string): string {
  return source.replace(TEXT, (text, quote) =>
    quote === '`' ? withoutText(text.match(EXPRESSION)?.join(';') ?? '') : ' ',
  );
}

function isBound(fn: object): boolean {
  return /^bound /.test((fn as () => unknown).name);
}
