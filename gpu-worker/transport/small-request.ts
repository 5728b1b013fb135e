/**
 * A request this small is let in even when a listener holds its limit of bytes, so that health checks pass and
 * one model cannot shut out the rest.
 */
export const SMALL_REQUEST_BYTES: number = 64 * 1024;
