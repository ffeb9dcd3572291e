import importlib
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import equirom as er
from equirom.groups import Translation
from equirom.plugins import registry

pytestmark = pytest.mark.usefixtures("site")


def providing(name, hook="equirom_groups", factory="Translation"):
    return f"@hookimpl\ndef {hook}():\n    return {{{name!r}: {factory}}}\n"


def returning(value):
    return f"@hookimpl\ndef equirom_groups():\n    return {value}\n"


BROKEN = {
    "import": ("import no_such_module", "No module named 'no_such_module'"),
    "syntax": ("def (", "SyntaxError"),
    "exit": ("raise SystemExit(3)", "SystemExit: 3"),
    "base exception": ("raise GeneratorExit", "GeneratorExit"),
    "unprintable": ("class Odd(Exception):\n    __str__ = None\nraise Odd", "Odd"),
    "no hooks": ("", "no hooks"),
    "misspelt": (
        providing("x", "equirom_group"),
        "equirom_group is not a hook; the closest is equirom_groups",
    ),
    "unmarked": ("def equirom_groups():\n    return {}", "equirom_groups is not marked"),
    "arguments": ("@hookimpl\ndef equirom_groups(app):\n    return {}", "app"),
    "raises": (returning("1 / 0"), "equirom_groups failed with ZeroDivisionError"),
    "hook exits": (returning("__import__('sys').exit()"), "equirom_groups failed with SystemExit"),
    "none": (returning("None"), "must return a dictionary, got NoneType"),
    "list": (returning("[Translation]"), "must return a dictionary, got list"),
    "number as name": (returning("{3: Translation}"), "got 3"),
    "colon in name": (providing("equirom:so2"), "got 'equirom:so2'"),
    "instance": (providing("x", factory="Translation()"), "a class or a function"),
    "examples": (providing("x", "equirom_examples", "{'dim': 2}"), "list of dictionaries"),
}


@pytest.mark.parametrize(("source", "failure"), BROKEN.values(), ids=BROKEN)
def test_a_broken_plugin_is_reported_and_harms_no_other(install, equirom, source, failure):
    install("a-good", providing("early"))
    install("b-broken", source)
    install("c-good", providing("late"))
    for name in ("translation", "early", "late"):
        assert isinstance(er.group(name), Translation)
    with pytest.raises(ValueError, match=r"unknown group 'x'.*early.*b-broken:main is broken"):
        er.group("x")
    listing = equirom("plugins")
    assert listing.exit_code == 0
    assert "a-good 1.2 (main): ok\n  group: early\nb-broken 1.2 (main): FAILED\n  failure: " in listing.output
    assert failure in listing.output
    assert equirom("check", "b-broken").exit_code == 1


@pytest.mark.parametrize("entries", ["no equals sign", "main = not a module!", "main = equirom:missing"])
def test_bad_metadata_harms_no_other_plugin(declare, entries):
    declare("odd", entries)
    assert isinstance(er.group("translation"), Translation)
    assert [bool(p.failures) for p in er.plugins.installed() if p.distribution == "odd"] == [True]


def test_one_bad_hook_and_a_kernel_hook_cost_no_other_hook(install, equirom):
    kernels = providing("wedge", "equirom_kernels", "dict")
    install("mixed", providing("mine") + kernels + "@hookimpl\ndef equirom_bases():\n    raise KeyError\n")
    assert er.group("mine").origin == ("mine", "mixed")
    assert "  group: mine\n  kernel: wedge\n  failure: equirom_bases failed" in equirom("plugins").output


def test_control_characters_do_not_reach_the_terminal(install, equirom):
    install("loud", r"raise ValueError('\x1b]0;title\x07 [bold]')")
    for command in (["plugins"], ["check", "loud"], ["check", "unknown"]):
        assert r"\x1b]0;title\x07 [bold]" in equirom(*command).output


def test_an_interrupted_import_is_tried_again(install, monkeypatch):
    install("slow", "import os\nif 'STOP' in os.environ:\n    raise KeyboardInterrupt\n" + providing("mine"))
    monkeypatch.setenv("STOP", "")
    with pytest.raises(KeyboardInterrupt):
        er.group("mine")
    monkeypatch.delenv("STOP")
    assert er.group("mine")


@pytest.mark.parametrize("imported_first", [False, True])
def test_a_plugin_may_look_things_up_while_it_is_imported(install, imported_first):
    install("a-eager", "PARTS = er.group('translation'), er.group('late')\n" + providing("eager"))
    install("z-late", providing("late"))
    if imported_first:
        importlib.import_module("a_eager")
    assert er.group("eager").origin.distribution == "a-eager"
    assert not any(plugin.failures for plugin in er.plugins.installed())


def test_threads_wait_for_a_plugin_that_is_loading(install):
    install("slow", "import time\ntime.sleep(0.05)\n" + providing("mine"))
    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(er.group, ["mine"] * 4))) == 4


def test_entry_points_may_share_a_name_or_a_module(install):
    second = "class Second:\n    equirom_groups = staticmethod(hookimpl(lambda: {'two': Translation}))\n"
    install("twice", providing("one") + second, "main = twice\nmain = twice:Second\nagain = twice")
    assert [er.group(name).origin.name for name in ("one", "two")] == ["one", "two"]


def test_a_clash_names_both_providers_and_the_ways_to_choose(install, equirom):
    install("first", providing("shared"))
    install("Second_One", providing("shared"))
    with pytest.raises(ValueError, match=r"'first:shared' or 'second-one:shared'.*EQUIROM_DISABLE_PLUGINS"):
        er.group("shared")
    assert er.group("Second_One:shared").origin == ("shared", "second-one")
    assert "clash: second-one:shared is also a group; ask for first:shared" in equirom("plugins").output
    er.plugins.disable("first")
    assert er.group("shared").origin.distribution == "second-one"


@pytest.mark.parametrize("setting", ["Noisy", "other, noisy:main", "*"])
def test_the_environment_disables_a_plugin_without_importing_it(install, equirom, monkeypatch, setting):
    install("noisy", providing("mine"))
    monkeypatch.setenv("EQUIROM_DISABLE_PLUGINS", setting)
    with pytest.raises(ValueError, match="noisy:main is disabled"):
        er.group("mine")
    assert "noisy 1.2 (main): disabled" in equirom("plugins").output
    assert er.group("translation")
    assert "noisy" not in sys.modules
    er.plugins.enable("noisy")
    assert er.group("mine")


def test_disabling_in_process_does_not_import_either(install):
    install("noisy", providing("mine"))
    er.plugins.disable("noisy")
    assert er.group("translation")
    assert "noisy" not in sys.modules
    with pytest.raises(ValueError, match=r"unknown plugin 'nosy'.*noisy:main"):
        er.plugins.disable("nosy")


def test_a_notebook_cell_can_run_again():
    for _ in range(2):

        class Mine(Translation):
            pass

        er.plugins.register("notebook", groups={"mine": Mine})
        assert type(er.group("mine")) is Mine
    with pytest.raises(ValueError, match=r"cannot register 'notebook'.*a class or a function"):
        er.plugins.register("notebook", groups={"mine": Mine()})
    assert type(er.group("mine")) is Mine
    hook = er.plugins.hookimpl(lambda: {"other": Mine})
    er.plugins.register("notebook", SimpleNamespace(equirom_groups=hook))
    assert er.group("notebook:other")
    er.plugins.unregister("notebook")
    for name in ("mine", "other"):
        with pytest.raises(ValueError, match="unknown group"):
            er.group(name)


def test_registration_refuses_bad_input():
    with pytest.raises(ValueError, match="installed plugin"):
        er.plugins.register("equirom", groups={})
    with pytest.raises(ValueError, match="name must be"):
        er.plugins.register("a:b", groups={})
    with pytest.raises(ValueError, match="either"):
        er.plugins.register("notebook")
    with pytest.raises(ValueError, match="not registered"):
        er.plugins.unregister("equirom")


def test_look_ups_explain_wrong_options_and_wrong_products():
    er.plugins.register("notebook", groups={"mine": lambda: 3})
    with pytest.raises(TypeError, match="notebook returned 3 for the group 'mine', not a Group"):
        er.group("mine")
    with pytest.raises(TypeError, match=r"takes dim: .*'size'"):
        er.group("translation", size=2)


def test_an_option_that_takes_groups_takes_their_names():
    product = er.group("product", factors=["so2", er.group("affine")])
    assert [factor.origin.name for factor in product.factors] == ["so2", "affine"]
    assert er.group("semidirect", linear="so2").dim == 3


def test_a_look_up_does_not_import_the_checks():
    script = (
        "import sys, equirom; equirom.group('so2'); sys.exit('equirom.plugins.conformance' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture
def saved(tmp_path):
    """Save a small model with these parts, and return its path and its forecast."""
    x, t = np.arange(32) / 32, np.arange(8) / 32
    data = er.Snapshots(np.exp(np.cos(2 * np.pi * (x - t[:, None]))), er.Grid(x, periodic=True), t)

    def saved(group):
        basis = er.basis("equirom:steerable_pod", group, ranks=[1], poses=t[:, None, None])
        rom = er.model("equirom:opinf", basis).fit(data)
        rom.save(path := tmp_path / "model.equirom")
        return path, rom.predict([1.0])

    return saved


def test_reusing_built_in_names_does_not_break_saved_models(install, saved):
    path, forecast = saved("translation")
    kinds = {"translation": "equirom_groups", "steerable_pod": "equirom_bases", "opinf": "equirom_models"}
    install("rival", "".join(providing(name, hook, "dict") for name, hook in kinds.items()))
    assert er.load(path).predict([1.0]).equal(forecast)


@pytest.mark.parametrize("by_name", [True, False])
def test_a_saved_model_says_which_plugin_it_needs(install, site, saved, by_name):
    install("my-glide", "class Glide(Translation):\n    pass\n" + providing("glide", factory="Glide"))
    path, forecast = saved("glide" if by_name else type(er.group("glide"))())
    assert er.load(path).predict([1.0]).equal(forecast)
    er.plugins.disable("my-glide")
    with pytest.raises(ValueError, match="my-glide:main is disabled"):
        er.load(path)
    shutil.rmtree(site / "my_glide-1.2.dist-info")
    del sys.modules["my_glide"]
    registry._discovered.cache_clear()
    with pytest.raises(ValueError, match=r"'my.glide'; install that plugin"):
        er.load(path)
    assert "my_glide" not in sys.modules  # The module is still on the path, and the file names it.
    install("my-glide", providing("renamed"))
    with pytest.raises(ValueError, match="my-glide:main does not provide it"):
        er.load(path)
