// biome-ignore lint/suspicious/noExplicitAny: one list holds the classes and codecs of unrelated types
export type Any = any;

/** A class, private constructor or not. */
// biome-ignore lint/complexity/noBannedTypes: a constructor type would refuse private constructors
export type Class = Function;

/**
 * A kind of value that JSON lacks. It is stored as `{ "$": tag, "v": data }`, where data may hold other kinds.
 * A process that does not know a tag takes the entry for a miss, so a new form of data needs a new tag.
 */
export interface Kind {
  tag: string;
  encode(value: Any): unknown;
  decode(data: Any): unknown;
  /** Another tag that `decode` reads. */
  alias?: string;
  /** Picks its values, for a kind that is not found by one prototype. */
  covers?(value: Any): boolean;
  /** Whether `encode` takes the enumerable fields, and leaves the others to the packer. */
  copiesFields?: boolean;
}

export const kind = (tag: string, encode: Kind['encode'], decode: Kind['decode']): Kind => ({ tag, encode, decode });
