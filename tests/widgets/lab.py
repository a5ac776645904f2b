"""Real JupyterLab, started by `cdckit explore`, in a Chromium that can reach nothing else."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
PATIENCE = 120  # seconds; only a failure waits this long
OFFLINE = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


@contextmanager
def serving(store, home):
    """Yield the address of the store's notebook. The server keeps all of its files under `home`."""
    for plugin, settings in SETTINGS.items():
        path = home / "settings" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    folders = {"JUPYTERLAB_SETTINGS_DIR": "settings", "JUPYTERLAB_WORKSPACES_DIR": "workspaces"}
    folders |= {"JUPYTER_RUNTIME_DIR": "runtime", "JUPYTER_CONFIG_DIR": "config", "JUPYTER_DATA_DIR": "data"}
    token = secrets.token_hex(16)
    environment = os.environ | {name: str(home / folder) for name, folder in folders.items()} | {"JUPYTER_TOKEN": token}
    options = ["--no-browser", "--ip=127.0.0.1", "--port=0", "--LabApp.extension_manager=readonly"]
    options += ["--allow-root"] * (os.geteuid() == 0)
    command = [Path(sys.executable).with_name("cdckit"), "explore", store, *options]
    with (home / "server.log").open("w") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
    try:
        yield f"http://127.0.0.1:{port_of(server, home)}/lab/tree/{store.name}.ipynb?token={token}"
    finally:
        server.terminate()
        server.wait()


def port_of(server, home):
    deadline = time.monotonic() + PATIENCE
    while server.poll() is None and time.monotonic() < deadline:
        if "is running at" in (home / "server.log").read_text():
            return json.loads((home / "runtime" / f"jpserver-{server.pid}.json").read_text())["port"]
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{(home / 'server.log').read_text()}")


@contextmanager
def notebook(address, outside, **context):
    """Yield the page once its cell has run. Requests to other hosts are refused, and added to `outside`."""

    def refuse(route):
        outside.append(route.request.url)
        route.abort()

    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        page = browser.new_page(**{"viewport": {"width": 1500, "height": 1400}} | context)
        page.set_default_timeout(PATIENCE * 1000)
        page.route(lambda url: urlsplit(url).hostname not in ("127.0.0.1", None), refuse)
        page.goto(address)
        expect(page.locator("#jp-main-statusbar")).to_contain_text("(ipykernel) | Idle")
        page.locator(".jp-Cell .cm-content").first.click()
        page.keyboard.press("Control+Enter")
        yield page
        browser.close()


def drag(page, box, start, end):
    """Across an element's box, from one share of its width to another."""
    middle = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + box["width"] * start, middle)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * end, middle, steps=5)
    page.mouse.up()
