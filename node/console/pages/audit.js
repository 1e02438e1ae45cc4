// The audit trail of the whole broker.

import { h } from "../lib/dom.js";
import { auditTrail } from "../panels/audit.js";
import { liveSearch } from "../ui/listing.js";
import { heading } from "../ui/parts.js";

/** @type {import("../shell/routes.js").Page} */
export function audit(feeds) {
  const [search, actions] = [liveSearch("Search users, targets and reasons"), auditTrail(feeds)];
  return () => [
    heading({ title: "Audit trail", about: "Who changed what, when and why, by the console, the command or the API." }),
    h("section.card", {}, h("header", {}, search()), actions()),
  ];
}
