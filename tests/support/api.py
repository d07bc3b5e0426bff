"""A client of the daemon's API."""

import requests


class Api:
    def __init__(self, link, token=None):
        self.link = link
        address, _, shown = link.partition("/#token=")
        self.url, self.token = address.rstrip("/"), token or shown

    def call(self, method, path, *, signed=False, headers=None, **options):
        headers = {**({"Authorization": f"Bearer {self.token}"} if signed else {}), **(headers or {})}
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, self.url + path, headers=headers, timeout=60, **options)

    def get(self, path, **parameters):
        return self._json(self.call("GET", f"/api/v1/{path}", signed=True, params=parameters))

    def post(self, path, body=None):
        return self._json(self.call("POST", f"/api/v1/{path}", signed=True, json=body))

    def dataset(self, name="public.t"):
        return next((each for each in self.get("datasets") if each["name"] == name), {})

    def task(self, name):
        return next((each for each in self.get("tasks") if each["name"] == name), {})

    def _json(self, response):
        assert response.ok, response.text
        return response.json()
