"""Print the queue's answer to one request. The commands run this in the queue's pod."""

import http.client
import sys

from gpuwright.shared import names

if __name__ == "__main__":
    connection = http.client.HTTPConnection("127.0.0.1", names.QUEUE_PORT, timeout=100)
    connection.request("GET", sys.argv[1])
    response = connection.getresponse()
    sys.stdout.buffer.write(response.read())
    sys.exit(response.status != 200)
