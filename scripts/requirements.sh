# shellcheck shell=sh disable=SC2034
# The pip requirements of scripts/install. scripts/resolve checks that they have wheels for a Pi.

# The extras `pi` and `keypad` are omitted, because picamera2 and evdev come from apt.
EXTRAS=server,console,report,mqtt,osdp

# Print pip constraints that pin numpy to the system's version, $1. Any other breaks `import picamera2`.
# OpenCV 4.12 and later require numpy 2.
constraints() {
    echo "numpy==$1"
    case $1 in 1.*) echo "opencv-python-headless<4.12" ;; esac
}
