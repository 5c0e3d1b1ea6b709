/** A promise that the test settles by hand, to force an ordering. */
export function gate<T = void>() {
  let open: (value: T) => void = () => {};
  let fail: (error: unknown) => void = () => {};
  const opened = new Promise<T>((resolve, reject) => {
    open = resolve;
    fail = reject;
  });
  return { opened, open, fail };
}

/** A loader that stops until the test lets it go. `started` resolves on its first call. */
export function gatedLoader<T>() {
  const start = gate();
  const end = gate<T>();
  const control = {
    calls: 0,
    started: start.opened,
    finish: end.open,
    fail: end.fail,
    load: () => {
      control.calls++;
      start.open();
      return end.opened;
    },
  };
  return control;
}
