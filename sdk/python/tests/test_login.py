import json

import pytest

import regatta
from dev_server import IMAGE
from folders import write_files
from regatta.login import DEFAULT_URL, find_login


@pytest.fixture
def logins(tmp_path):
    return tmp_path / "home/.config/regatta/logins.json"


@pytest.fixture
def no_variables(monkeypatch):
    monkeypatch.delenv("REGATTA_URL")
    monkeypatch.delenv("REGATTA_TOKEN")


@pytest.mark.usefixtures("no_variables")
def test_the_login_that_the_binary_has_saved_is_used(server, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(server.home / ".config"))
    assert regatta.run("true", image=IMAGE).status().document["owner"] == "root"


@pytest.mark.usefixtures("no_variables")
def test_without_a_login_the_server_is_that_of_regatta_dev():
    assert find_login().url == DEFAULT_URL


def test_a_saved_token_goes_only_to_its_own_server(server, proxy, logins, monkeypatch):
    write_files({logins: json.dumps({"current": server.url, "tokens": {server.url: server.token}})})
    monkeypatch.delenv("REGATTA_TOKEN")
    with pytest.raises(regatta.Refused, match="regatta login") as raised:
        regatta.run("true", image=IMAGE)
    assert raised.value.status == 401
    assert "Authorization" not in proxy.requests[0].headers

    monkeypatch.setenv("REGATTA_URL", server.url + "/")
    assert find_login().token == server.token
    assert server.token not in repr(find_login())


def test_a_damaged_file_matters_only_when_it_is_needed(server, logins, monkeypatch):
    write_files({logins: "{"})
    assert find_login().token == server.token
    monkeypatch.delenv("REGATTA_TOKEN")
    with pytest.raises(regatta.Error, match=r"logins\.json is damaged"):
        find_login()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("REGATTA_URL", "localhost:8999", "is not a server's URL"),
        ("REGATTA_URL", "http://", "is not a server's URL"),
        ("REGATTA_TOKEN", "two\nlines", "^REGATTA_TOKEN holds characters that no token has$"),
        ("REGATTA_CA_FILE", "missing.pem", "REGATTA_CA_FILE: cannot read missing.pem"),
    ],
)
def test_a_bad_variable_is_named(name, value, message, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(regatta.Error, match=message):
        regatta.run("true", image=IMAGE)
