// The command that joins a process to a run by hand, and what it needs.
import { serverUrl } from "../../api/transport";
import { Command } from "../../ui/command";

export function JoinCommand({ id, as }: { id: string; as: "worker" | "param-server" }) {
  return (
    <>
      <p class="soft">
        Run this wherever the address can be reached, with <code>SHOAL_TOKEN</code> set to the server’s token.
      </p>
      {location.protocol === "https:" && (
        <p class="soft">
          If that machine does not trust the server’s certificate, add <code>--ca FILE</code> with the certificate, or
          its authority’s, in PEM.
        </p>
      )}
      <Command text={`shoal ${as} --join ${serverUrl()} --run ${id}`} />
    </>
  );
}
