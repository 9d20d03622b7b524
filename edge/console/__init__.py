"""The web console: a front end that holds no business logic and reads none of the site's data.

Pages and forms are forwarded over HTTP to `edge.backend`, which authorises each request.
"""
