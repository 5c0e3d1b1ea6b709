/** For an error's message, where a string that was given may be a URL with a password. */
export const withoutText = (value: unknown): unknown => (typeof value === 'string' && value !== '' ? '…' : value);
