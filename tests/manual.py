"""Run a page of the manual in a folder, with local servers and stand-ins in place of its example hosts."""

import contextlib
import io
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell

import cdckit
from cdckit.cli import app
from cdckit.demo import sample

ROOT = Path(__file__).parent.parent

# What would start this suite again, the benchmarks, or JupyterLab, which tests/widgets does.
_NOT_RUN = ("uv run pytest", "uv run python -m benchmarks", "uv run cdckit explore")
_ADDRESS = re.compile(r"""\b\w+://[^\s"']+""")


def blocks(page):
    """Each example's language and text."""
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


class Reader:
    """`fixture` gives one by its name, so that a page starts only the servers that it needs."""

    def __init__(self, page, folder, fixture):
        self._page, self._folder, self._fixture = page, folder, fixture
        self._patch, self.names = fixture("monkeypatch"), {}

    def follow(self):
        """Python examples go on from one another. Each shell example starts afresh."""
        for number, (language, text) in enumerate(blocks(self._page)):
            if language == "python" or text.startswith("%%"):
                self._python(text)
            elif language in ("sh", "console"):
                self._shell(text, self._folder / str(number))
            elif language == "sql":
                self._sql(text)
            else:
                assert language == "csv", f"{self._page} has an example in {language}"
                (columns := self._folder / "columns.csv").write_text(text)
                assert self._fixture("shop").sync(self._folder / "listed.duckdb", columns=columns).tables

    def _enter(self, folder, *, captured, on_server=False):
        folder.mkdir()
        self._patch.chdir(folder)
        (folder / "data").symlink_to(ROOT / "data")
        shutil.copy(sample("fleet") / "schema.sql", folder)
        (folder / "client.properties").write_text("security.protocol=PLAINTEXT\n")  # the mock cluster has no SASL
        if on_server:
            self._fixture("shop_on_mysql").copy_logs(folder / "binlogs")
        else:
            shutil.copytree(sample("shop"), folder / "binlogs")
        if captured:
            shutil.copytree(self._fixture("shop").path, folder / "shop.cdc")

    def _python(self, text):
        if not (folder := self._folder / "python").exists():
            self._enter(folder, captured="sample(" not in text)
            self.names.update({} if "cdckit.open(" in text else {"store": cdckit.open("shop.cdc")})
        self._patch.chdir(folder)
        if text.startswith("%"):
            shell = InteractiveShell.instance(ipython_dir=str(self._folder), user_ns=self.names)
            shell.run_cell(text).raise_error()
        else:
            exec(self._local(text), self.names)

    def _shell(self, text, folder):
        self._enter(folder, captured=not re.search("cdckit (capture|demo)|://reader", text), on_server="dump" in text)
        if "cdckit capture" not in text and (server := re.search(r"cdckit verify (\S+) (\S+://\S+)", text)):
            cdckit.open(server[1]).capture(self._local(server[2]))
        for line in text.splitlines():
            for command in () if line.startswith(_NOT_RUN) else line.removeprefix("$ ").split(" && "):
                self._command(self._local(command.removeprefix("uv run ")))

    def _command(self, line):
        if line.startswith("PGPASSWORD=... "):
            self._patch.setenv("PGPASSWORD", self._fixture("cockroach").password)
        program, *arguments = shlex.split(line.removeprefix("PGPASSWORD=... "), comments=True)
        if program != "cdckit":
            client = shlex.join(self._fixture("shop_on_mysql").client_command(program))
            subprocess.run(client + line.removeprefix(program), shell=True, check=True)
            return
        with contextlib.redirect_stdout(shown := io.TextIOWrapper(io.BytesIO(), write_through=True)):
            status = app(arguments, standalone_mode=False)
        assert not status, f"{line}\n{shown.buffer.getvalue().decode()}"

    def _sql(self, text):
        if "postgres" in self._page:
            self._fixture("shop_on_postgres").run("DROP PUBLICATION IF EXISTS cdckit", text)
        else:
            self._fixture("shop_on_mysql").execute(*filter(str.strip, text.split(";")))

    def _local(self, text):
        return _ADDRESS.sub(lambda found: self._stand_in(found[0]), text)

    def _stand_in(self, url):
        """No example's own host is ever reached."""
        scheme, _, rest = url.partition("://")
        path = rest.partition("/")[2]
        match scheme:
            case "mysql":
                return self._fixture("shop_on_mysql").url(path).replace("root@", "reader@")
            case "postgresql":
                return self._fixture(f"{path}_on_postgres").url
            case "cockroachdb":
                return self._fixture("cockroach").url.replace(":hunter2", "")
            case "kafka":
                return f"{self._fixture('broker').url}/{path}"
            case "webhook":
                return "webhook://127.0.0.1:0"
            case "s3":
                return shlex.quote(self._fixture("backups").url(rest))
            case "snowflake":
                return self._fixture("snow").url
        raise AssertionError(f"{self._page} has {url}, for which there is no stand-in")
