// The build turns these files into their text.
declare module '*.proto' {
  const text: string;
  export default text;
}

declare module '*.css' {
  const text: string;
  export default text;
}
