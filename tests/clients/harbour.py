"""A small web site for the browser's tests, to be run in a sandbox. It notes each POST in the file `posts`."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PAGES = {
    "/": """<title>Harbour</title><h1>Berths</h1>
        <form method=post action=/book><label>Boat <input name=boat></label>
        <select name=size><option>Small<option value=l>Large</select><button>Book</button></form>
        <a href=/tides target=_blank>Tides</a>
        <button onclick="localStorage.flag = confirm('Hoist it?')">Hoist</button><p hidden>Unseen""",
    "/tides": "<title>Tides</title><table><tr><td>High<td>06:10</table>",
    "/spin": "<script>for (;;);</script>",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/never":
            threading.Event().wait()
        mine = f"<p>{self.headers['Cookie']}<p id=flag><script>flag.textContent = 'flag=' + localStorage.flag</script>"
        self.answer(200, PAGES.get(self.path, mine), {})

    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        with Path("posts").open("a") as posts:
            print(form, file=posts)
        if "slow" in form:
            threading.Event().wait()
        self.answer(303, "", {"Set-Cookie": f"{form.partition('&')[0]}; HttpOnly", "Location": "/mine"})

    def answer(self, status, page, headers):
        self.send_response(status)
        for name, value in {"Content-Type": "text/html", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(page.encode())

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 8080), Handler) as server:
        Path("/dev/shm/serving").touch()
        server.serve_forever()
