"""The copies of tools' settings keep the registries and lose the secrets."""

from xml.etree import ElementTree

import pytest
import tomli

from launcher.features.toolchains import tool_settings


def copy(tmp_path, name, text):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(text)
    ((_, original, found),) = tool_settings.copies({"HOME": str(tmp_path)})
    assert original == str(tmp_path / name) and "SECRET" not in found
    return found


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("https://me:SECRET@npm.example.com:8443/a/", "https://npm.example.com:8443/a/"),
        ("https://me@example.com:SECRET@npm.example.com", "https://npm.example.com"),
        ("https://npm.example.com/@team/?token=SECRET", "https://npm.example.com/@team/"),
        ("https://npm.example.com/SECRET4fT9xKq2Lm8w/me/", "https://npm.example.com/path-hidden/"),
        ("https://npm.example.com/" + "0a1b2c3d" * 4, "https://npm.example.com/path-hidden/"),
        ("https://example.com/artifactory/api/npm/npm-virtual-2024/",) * 2,
        ("https://example.com/api/v4/projects/12345678/packages/npm/",) * 2,
        ("https://a.example,https://u:SECRET@b.example|direct", "https://a.example,https://b.example|direct"),
    ],
)
def test_a_url(tmp_path, url, public):
    assert copy(tmp_path, ".npmrc", f"registry={url}\n") == f"registry={public}\n"


@pytest.mark.parametrize(
    ("name", "text", "kept"),
    [
        (
            ".npmrc",
            "@team:registry=https://a/ ; SECRET\n  _auth=SECRET\n//a/:_authToken=SECRET\n# SECRET\nignore-scripts=true",
            "@team:registry=https://a/\nignore-scripts=true\n",
        ),
        (
            ".config/pip/pip.conf",
            "[global]\nproxy =\n  http://SECRET\nextra_index_url:\n  https://u:SECRET@a/\n  https://b/\n",
            "[global]\nextra_index_url:\n  https://a/\n  https://b/\n",
        ),
        (
            ".yarnrc.yml",
            'npmRegistries:\n  "//a":\n    npmAuthToken: SECRET\nnpmScopes:\n  team:\n    npmAuthToken: SECRET\n'
            '    npmRegistryServer: "https://a/?t=SECRET"\n',
            'npmScopes:\n  team:\n    npmRegistryServer: "https://a/"\n',
        ),
        (".config/go/env", "GOAUTH=SECRET\nGOPRIVATE=example.com/*\n", "GOPRIVATE=example.com/*\n"),
    ],
)
def test_lines(tmp_path, name, text, kept):
    assert copy(tmp_path, name, text) == kept


@pytest.mark.parametrize(
    ("name", "text", "kept"),
    [
        (
            ".cargo/config.toml",
            'env.A = "SECRET"\nsource.crates-io.replace-with = "own"\n[registries.own]\nindex = "sparse+https://a/"\ntoken = "SECRET"',
            {"source": {"crates-io": {"replace-with": "own"}}, "registries": {"own": {"index": "sparse+https://a/"}}},
        ),
        (
            ".config/uv/uv.toml",
            'publish-password = "SECRET"\n[[index]]\nurl = "https://u:SECRET@a/simple"\ndefault = true',
            {"index": [{"url": "https://a/simple", "default": True}]},
        ),
        (
            ".bunfig.toml",
            '[install.scopes]\none = "https://u:SECRET@a/"\n"@two" = {url = "https://b/", token = "SECRET"}',
            {"install": {"scopes": {"one": "https://a/", "@two": {"url": "https://b/"}}}},
        ),
    ],
)
def test_toml(tmp_path, name, text, kept):
    assert tomli.loads(copy(tmp_path, name, text)) == kept


def test_maven(tmp_path):
    text = """<?xml version="1.0"?><settings xmlns="x"><!-- <url>SECRET</url> --><proxies/>
        <servers><server><id>SECRET</id><password><![CDATA[</servers><id>SECRET]]></password></server></servers>
        <mirrors><mirror><id>own</id><url>https://u:SECRET@a/</url><mirrorOf>*</mirrorOf></mirror></mirrors>
        <profiles><profile><id>p</id><properties><url>SECRET</url></properties></profile></profiles></settings>"""
    found = ElementTree.fromstring(f"<settings>{copy(tmp_path, '.m2/settings.xml', text)}</settings>")
    assert [each.text for each in found.iter() if each.text] == ["own", "https://a/", "*", "p"]


def test_a_damaged_file_is_named(tmp_path, capsys):
    (tmp_path / ".bunfig.toml").write_text("token = SECRET")
    assert not list(tool_settings.copies({"HOME": str(tmp_path)}))
    said = capsys.readouterr().err
    assert ".bunfig.toml" in said and "SECRET" not in said
