"""A local web page that reads a log, and never writes to it.

`routes` is the app, `serving` listens and checks the token, and `page/` holds the HTML, CSS and ES
modules, which are served as they are. The other modules turn events into what the page shows. They
may import anything but the command line and the server, and none of them starts a runtime.
"""
