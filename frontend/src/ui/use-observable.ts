// Renders a component again when an observable changes, at most once an animation frame.
import { useLayoutEffect, useState } from "preact/hooks";
import type { Observable } from "../observable";

export function useObservable<Value>(source: Observable<Value>): Value {
  const [, setRenders] = useState(0);
  useLayoutEffect(() => {
    let frame = 0;
    const unsubscribe = source.subscribe(() => {
      frame ||= requestAnimationFrame(() => {
        frame = 0;
        setRenders((renders) => renders + 1);
      });
    });
    return () => {
      unsubscribe();
      cancelAnimationFrame(frame);
    };
  }, [source]);
  return source.value;
}
