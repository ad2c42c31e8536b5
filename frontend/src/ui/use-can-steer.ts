// Whether the token may change anything. The controls that would be refused are hidden otherwise.
import { access } from "../api/session";
import { useObservable } from "./use-observable";

export const useCanSteer = () => useObservable(access) === "full";
