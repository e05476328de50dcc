import pytest

import nearwise as nw
from nearwise.app import guards
from nearwise.app.messages import MAX_BYTES
from nearwise.cli import main


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.example"},
        {"host": "localhost.other.example:80"},
        {"host": "127.0.0.1@other.example"},
        {"host": ""},
        {"origin": "https://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec_fetch_site": "cross-site"},
        {"sec_fetch_site": "same-site"},
    ],
    ids=str,
)
def test_another_site_can_neither_read_nor_drive(client, row, headers):
    assert client({"rows": [row]}, **headers)[0] == 403
    assert client(path="/openapi.json", **headers)[0] == 403


@pytest.mark.parametrize("name", ["localhost", "127.0.0.1", "[::1]"])
def test_its_own_page_can(client, row, name):
    host = f"{name}:{client.port}"
    own = {"host": host, "origin": f"http://{host}", "sec_fetch_site": "same-origin"}
    assert client({"rows": [row]}, **own)[0] == 200


def test_a_token_is_needed_for_all_but_health(serve, saved, row):
    client, body = serve(nw.load(saved), guards.Access("models.example", "s3cret")), {"rows": [row]}
    for given in ("", "Bearer", "Bearer s3cre", "Basic s3cret", "Bearer é"):
        assert client(body, authorization=given)[0] == 401
    assert [client(path=path)[0] for path in ("/openapi.json", "/health")] == [401, 200]
    assert client(body, authorization="Bearer s3cret", host="models.example")[0] == 200
    assert client(body, authorization="Bearer s3cret", origin="http://other.example")[0] == 403


def test_an_oversized_body_is_refused_whether_declared_or_not(client):
    status, answer = client(b"", content_length=str(MAX_BYTES + 1))
    assert status == 413 and f"{MAX_BYTES:,} bytes" in answer["error"]
    assert client(iter([b" " * MAX_BYTES, b" "]))[0] == 413
    assert client(b'{"rows": []}'.ljust(MAX_BYTES))[0] == 200


def test_another_address_needs_a_token(saved, capsys, monkeypatch):
    class Listening(Exception):
        pass

    def listen(access, port):
        raise Listening(access.token)

    monkeypatch.setattr(guards, "listen", listen)
    monkeypatch.delenv("NEARWISE_TOKEN", raising=False)
    for words in (["--host=0.0.0.0"], ["--host=::"], ["--host="], ["--host=::", "--token="]):
        assert main(["serve", str(saved), *words]) == 2
        assert "token" in capsys.readouterr().err
    monkeypatch.setenv("NEARWISE_TOKEN", "s3cret")
    with pytest.raises(Listening, match="s3cret"):
        main(["serve", str(saved), "--host=0.0.0.0"])


def test_a_port_in_use_is_a_plain_error(client, saved, capsys):
    assert main(["serve", str(saved), f"--port={client.port}"]) == 2
    assert f"Cannot listen on port {client.port}" in capsys.readouterr().err
