"""Every relative link in the Markdown files leads to a file, and to a heading if it names one."""

import subprocess
from urllib.parse import unquote, urlsplit

from harness.markdown import ROOT, anchors, links


def broken_links(page):
    def resolves(link):
        target = page.parent / unquote(link.path) if link.path else page
        if not target.exists():
            return False
        return not link.fragment or target.suffix != ".md" or link.fragment in anchors(target)

    relative = (link for link in map(urlsplit, links(page)) if not link.scheme and not link.netloc)
    return [link.geturl() for link in relative if not resolves(link)]


def test_every_link_resolves():
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.md"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    pages = [name for name in names if (ROOT / name).exists()]

    broken = [f"{name}: {link}" for name in pages for link in broken_links(ROOT / name)]

    assert "README.md" in pages
    assert not broken, "\n".join(broken)


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# `sinter expire`, twice\n## Same\n## Same\n```sh\n# Comment [a](code.md)\n```\n"
        "[a](#sinter-expire-twice) [b](page.md#same-1) [c](https://example.com/absent.md)\n"
        "[d](absent.md) [`e`](#comment) ![f](absent.png) [g](page.md#same-2)\n"
    )

    assert broken_links(page) == ["absent.md", "#comment", "absent.png", "page.md#same-2"]
