"""Checks a webhook's signature with the Standard Webhooks library. The body is on standard input."""

import sys

from standardwebhooks import Webhook

secret, *values = sys.argv[1:]
Webhook(secret).verify(sys.stdin.read(), dict(zip(["webhook-id", "webhook-timestamp", "webhook-signature"], values)))
