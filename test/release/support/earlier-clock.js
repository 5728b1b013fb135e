// Loaded before a program, this sets its clock back by CLOCK_BEHIND_MS.
const RealDate = Date;
const now = () => RealDate.now() - Number(process.env.CLOCK_BEHIND_MS);

globalThis.Date = new Proxy(RealDate, {
  construct: (target, args, subclass) =>
    Reflect.construct(target, args.length > 0 ? args : [now()], subclass),
  get: (target, name) => (name === 'now' ? now : target[name]),
});
