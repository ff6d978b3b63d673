"""The cluster's DNS, for headless Services. It knows what the real EndpointSlices hold."""

import socket
import socketserver
import struct

import requests

from tests.lab.hosts import CONTROLLER_ADDRESS
from tests.lab.kubernetes.api import ApiError

_ADDRESS_RECORD, _FAILURE, _NO_SUCH_NAME = 1, 2, 3


def _addresses(api, labels):
    if labels[-4:] != [api.namespace, "svc", "cluster", "local"] or len(labels) not in (5, 6):
        return []
    *hostname, service = labels[:-4]
    slices = api.list("endpointslices", labelSelector=f"kubernetes.io/service-name={service}")
    return [
        endpoint["addresses"][0]
        for endpoint in (endpoint for each in slices for endpoint in each["endpoints"] or ())
        if endpoint["conditions"]["ready"] and hostname in ([], [endpoint.get("hostname")])
    ]


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        query, connection = self.request
        labels, at = [], 12
        while size := query[at]:
            labels.append(query[at + 1 : at + 1 + size].decode().lower())
            at += 1 + size
        try:
            found = _addresses(self.server.api, labels)
            code = 0 if found else _NO_SUCH_NAME
        except (ApiError, requests.RequestException):
            found, code = [], _FAILURE
        if int.from_bytes(query[at + 1 : at + 3]) != _ADDRESS_RECORD:
            found = []
        reply = (
            query[:2] + struct.pack("!5H", 0x8580 | code, 1, len(found), 0, 0) + query[12 : at + 5]
        )
        for address in found:
            reply += struct.pack("!3HIH", 0xC00C, _ADDRESS_RECORD, 1, 5, 4)
            reply += socket.inet_aton(address)
        connection.sendto(reply, self.client_address)


def name_server(api):
    server = socketserver.UDPServer((CONTROLLER_ADDRESS, 53), _Handler)
    server.api = api
    return server
