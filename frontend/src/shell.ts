// Builds the parts of commands that the user copies into a POSIX shell.

export function shellQuote(text: string): string {
  return `'${text.replaceAll("'", `'\\''`)}'`;
}

const quoteIfNeeded = (text: string) => (/^[\w.:/-]+$/.test(text) ? text : shellQuote(text));

/** Returns the command that lends a machine to the server at `url`. */
export const lendCommand = (url: string, token: string) =>
  `SHOAL_TOKEN=${quoteIfNeeded(token)} shoal worker --join ${quoteIfNeeded(url)}`;
