// Defines the state of a page's connection to the server.

/** `finished` means that nothing more will arrive. `refused` means a permanent error, which is not retried. */
export type ConnectionState =
  | { status: "connecting" | "live" | "reconnecting" | "finished" }
  | { status: "refused"; httpStatus: number; detail: string };
