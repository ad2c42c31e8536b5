// Provides the server's address for links and commands that are used elsewhere, and warns if it works only here.
import { serverUrl } from "../api/transport";
import { usePermissions } from "./use-permissions";

const LOOPBACK = /^(localhost|127\.[\d.]+|\[::1\])$/;

/** Returns the address by which others reach the server, with no trailing slash. */
export const usePublicUrl = () => (usePermissions()?.public_url ?? serverUrl()).replace(/\/$/, "");

export function LoopbackNote({ url }: { url: string }) {
  if (!LOOPBACK.test(new URL(url).hostname)) return null;
  return (
    <small class="loopback-note">
      This address works on this machine only. For others, start the server with <code>--listen 0.0.0.0:PORT</code> and
      open this page by the machine&apos;s name, or give it <code>--public-url</code> behind a proxy.
    </small>
  );
}
