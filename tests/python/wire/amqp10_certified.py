"""For tests/tests/wire/amqp10.rs: logs in over TLS with both a certificate and a password, and prints the mechanism."""

import sys

from proton import SSLDomain
from proton.utils import BlockingConnection

domain = SSLDomain(SSLDomain.MODE_CLIENT)
domain.set_trusted_ca_db("ca.pem")
domain.set_peer_authentication(SSLDomain.VERIFY_PEER_NAME)
domain.set_credentials("client-app.pem", "client-app.key", None)
connection = BlockingConnection(f"amqps://localhost:{sys.argv[1]}", ssl_domain=domain, user="guest", password="guest")
print(connection.conn.transport.sasl().mech)
connection.close()
