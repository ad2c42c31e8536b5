// The command that joins a worker by hand.
import { serverUrl } from "../../api/transport";
import { Card } from "../../ui/card";
import { Command } from "../../ui/command";

export function JoinCard({ id }: { id: string }) {
  return (
    <Card title="Join by hand">
      <p class="soft">
        Run this wherever the address can be reached, with <code>SHOAL_TOKEN</code> set to the server’s token.
      </p>
      {location.protocol === "https:" && (
        <p class="soft">
          If that machine does not trust the server’s certificate, add <code>--ca FILE</code> with the certificate, or
          its authority’s, in PEM.
        </p>
      )}
      <Command text={`shoal worker --join ${serverUrl()} --run ${id}`} />
    </Card>
  );
}
