// SHIM: `Session` provides the locale itself, so callers should call `load` directly.
export const withEnglishLocale = <Result>(load: () => Promise<Result>): Promise<Result> => load();
