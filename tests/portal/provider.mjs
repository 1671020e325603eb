// A real OpenID provider on loopback. Its development pages take any password.
import Provider from "oidc-provider";

const [port, callback] = process.argv.slice(2);
const groups = { "dora@example.org": ["lab-vision"], "boss@example.org": ["ops"], "fake@example.org": ["ops"] };

new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "portal", client_secret: "shared secret", redirect_uris: [callback] }],
  claims: { email: ["email", "email_verified"], profile: ["groups"] },
  pkce: { required: () => true },
  findAccount: (_, id) => ({
    accountId: id,
    claims: () => ({ sub: id, email: id, email_verified: !id.startsWith("fake"), groups: groups[id] ?? ["guests"] }),
  }),
}).listen(port, "127.0.0.1", () => console.log("listening"));
