"""Print the answer to one request on a loopback port. The commands run this in a service's pod."""

import http.client
import sys

if __name__ == "__main__":
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=100)
    connection.request("GET", sys.argv[2])
    response = connection.getresponse()
    sys.stdout.buffer.write(response.read())
    sys.exit(response.status != 200)
