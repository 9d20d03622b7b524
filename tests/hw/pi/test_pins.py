import os
import runpy
import subprocess
import sys

import pytest
from gpiozero import OutputDevice

from edge.domain.settings.box import BoxSettings
from edge.site.box import open_box
from hw.errors import DeviceError
from hw.pi.chip import import_lgpio
from hw.pi.safe import reset_outputs
from tests.support.lgpio import install_fake_lgpio

RELAY_PIN, BLUE_PIN, EXIT_PIN = 17, 27, 5


@pytest.fixture
def lgpio(monkeypatch, tmp_path):
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path))
    return install_fake_lgpio(
        monkeypatch, tmp_path, {0: "gpio-brcmstb", 4: "gpio-brcmstb", 15: "pinctrl-rp1"}
    )


def test_unmodified_gpiozero_pulses_and_floats_active_low_relay(lgpio):
    from gpiozero.pins.lgpio import LGPIOFactory

    with LGPIOFactory(chip=15) as pin_factory:
        OutputDevice(RELAY_PIN, active_high=False, initial_value=False, pin_factory=pin_factory).close()
    assert lgpio.history[RELAY_PIN] == ["input", 0, 1, "input"]


@pytest.mark.parametrize(("active_high", "safe_level"), [(True, 0), (False, 1)])
def test_open_and_close_neither_pulse_nor_float_relay(lgpio, active_high, safe_level):
    open_box(BoxSettings(relay_active_high=active_high)).close()
    assert lgpio.history[RELAY_PIN] == ["input", safe_level]
    assert lgpio.gpio_get_mode(15, RELAY_PIN) & (lgpio.SET_PULL_UP if safe_level else lgpio.SET_PULL_DOWN)
    assert lgpio.open_handles == []


def test_header_chip_is_found_by_label(lgpio):
    open_box(BoxSettings()).close()
    assert lgpio.used_chips == {15}


def test_inputs_are_debounced(lgpio):
    with open_box(BoxSettings(inputs=["exit"])) as box:
        assert box.inputs.read() == {"exit": False}
    assert lgpio.debounce_micros == {EXIT_PIN: 20_000}


def test_chip_permission_error_mentions_gpio_group(lgpio):
    lgpio.forbidden_chips.add(15)
    with pytest.raises(DeviceError, match="gpio group"):
        open_box(BoxSettings())


def test_busy_pin_raises_and_releases_other_pins_at_safe_level(lgpio):
    lgpio.busy_pins.add(BLUE_PIN)
    with pytest.raises(DeviceError, match="is the daemon running"):
        open_box(BoxSettings())
    assert lgpio.history[RELAY_PIN] == ["input", 0]
    assert lgpio.open_handles == []


def test_missing_lgpio_raises_without_simulator_fallback(monkeypatch):
    monkeypatch.setitem(sys.modules, "lgpio", None)
    with pytest.raises(DeviceError, match="lgpio is missing"):
        open_box(BoxSettings())


def test_lgpio_fifo_is_created_outside_working_directory(monkeypatch, tmp_path):
    (tmp_path / "lgpio.py").write_text("import os\nos.mkfifo('.lgd-nfy0')\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "lgpio", raising=False)
    import_lgpio()
    del sys.modules["lgpio"]
    assert not (tmp_path / ".lgd-nfy0").exists()
    assert os.path.samefile(".", tmp_path)  # noqa: PTH121


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize(("active_high", "safe_level"), [(True, 0), (False, 1)])
def test_reset_outputs_restores_safe_levels_after_daemon_kill(lgpio, active_high, safe_level):
    with open_box(BoxSettings(relay_active_high=active_high)) as box:
        box.relay.release()
        lgpio.gpio_write(15, BLUE_PIN, 1)
        runpy.run_module("hw.pi.safe", run_name="__main__")
        assert lgpio.history[RELAY_PIN] == ["input", safe_level, 1 - safe_level, safe_level]
        assert lgpio.history[BLUE_PIN] == ["input", 0, 1, 0]


def test_reset_outputs_continues_after_pin_error(lgpio):
    with open_box(BoxSettings()):
        lgpio.gpio_write(15, BLUE_PIN, 1)
        lgpio.busy_pins.add(RELAY_PIN)
        with pytest.raises(DeviceError, match="GPIO 17"):
            reset_outputs()
        assert lgpio.history[BLUE_PIN][-1] == 0


def test_reset_outputs_does_nothing_without_saved_levels(lgpio):
    reset_outputs()
    assert not lgpio.history


def test_reset_outputs_runs_without_site_packages():
    assert subprocess.run([sys.executable, "-S", "-m", "hw.pi.safe"], env={}, check=False).returncode == 0
