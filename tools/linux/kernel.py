# SPDX-License-Identifier: GPL-2.0-only
"""Builds a kernel in the cache, doing only the steps whose inputs have changed.

The steps are to patch a tree, to configure it and to compile it. Each removes its stamp first and
writes it last, so a build that was interrupted is never taken for a finished one.
"""

import functools
import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from tools.common import CHECKOUT, Error, cache, rust, say, sync
from tools.common.process import output
from tools.crates import paravisor
from tools.linux import kbuild, kconfig, source, tree

CONFIGS = CHECKOUT / "linux/configs"
_OVER_DEBIANS = CONFIGS / "debian.config"
_PI_DTB = "broadcom/bcm2711-rpi-4-b.dtb"


def _env_path(name: str) -> Path | None:
    value = os.environ.get(name)
    return Path(value).expanduser() if value else None


def _config(default: str) -> Path:
    return _env_path("KRUSTVM_CONFIG") or CONFIGS / f"{default}.config"


def _wants_llvm() -> bool:
    value = os.environ.get("KRUSTVM_LLVM", "")
    if value not in ("", "1"):
        raise Error(f"LLVM={value} is not known; LLVM=1 builds with clang")
    return bool(value)


@dataclass(frozen=True)
class Spec:
    """Which kernel to build. The Makefile passes its variables in the environment."""

    version: str = field(default_factory=lambda: os.environ.get("KRUSTVM_LINUX") or "6.1")
    src: Path | None = field(default_factory=lambda: _env_path("KRUSTVM_LINUX_SRC"))
    config: Path = field(default_factory=lambda: _config("lab"))
    # Which of KrustVM's changes the tree has: both, only the guest's, or none.
    parts: tuple[str, ...] = ("host", "guest")
    llvm: bool = field(default_factory=_wants_llvm)
    # Kbuild's targets for the modules. A distribution's whole set takes hours.
    modules: tuple[str, ...] = ("modules",)

    @classmethod
    def guest(cls) -> "Spec":
        return cls(config=_config("guest"), parts=("guest",))

    @classmethod
    def host(cls) -> "Spec":
        return cls(config=_config("host"))

    @classmethod
    def package(cls) -> "Spec":
        return cls(config=_config(_OVER_DEBIANS.stem))

    @classmethod
    def rpi4(cls) -> "Spec":
        return cls(config=_config("rpi4"))

    def pristine(self) -> source.Source:
        return source.local(self.src) if self.src else source.debian(self.version)


@dataclass(frozen=True)
class Kernel:
    tree: Path
    build: Path
    llvm: bool = False

    @property
    def image(self) -> Path:
        """A copy that is replaced in one step, so that a boot never sees a build half done."""
        return self.build / "Image"

    @property
    def pi_dtb(self) -> Path:
        return self.build / "arch/arm64/boot/dts" / _PI_DTB

    @property
    def release(self) -> str:
        return (self.build / "include/config/kernel.release").read_text().strip()

    def config(self) -> dict[str, str]:
        return kconfig.parse((self.build / ".config").read_text())

    def make(self, *arguments: str, quiet: bool = False) -> None:
        kbuild.make(self.tree, self.build, *arguments, llvm=self.llvm, quiet=quiet)


@functools.cache
def build(spec: Spec) -> Kernel:
    """Gives an up-to-date kernel. A process checks each spec only once."""
    config = spec.config.resolve()
    config_text = kconfig.read(config)
    if not kconfig.parse(config_text):
        raise Error(f"{config} is not a kernel configuration: it sets no CONFIG_ option")
    pristine = spec.pristine()
    if config == _OVER_DEBIANS:
        config_text = source.debians_config(pristine.path) + config_text
    changes = tree.changes(CHECKOUT, pristine.path, spec.parts)
    kbuild.install_tools()
    kbuild.install_tools_for(kconfig.parse(config_text))
    keys = _keys(spec, pristine, config_text, changes)

    with cache.locked(pristine.name) as folder:
        suffix = _tree_suffix(spec.parts)
        source_tree = folder / f"tree{suffix}" if spec.parts else pristine.path
        name = _build_name(config) + suffix + ("-llvm" if spec.llvm else "")
        kernel = Kernel(source_tree, folder / name, spec.llvm)
        kernel.build.mkdir(exist_ok=True)
        patched = folder / f"tree{suffix}.stamp"
        configured = kernel.build / "configured.stamp"
        built = kernel.build / "built.stamp"

        # Builds share the tree, so another one may have moved it on.
        is_patched = cache.is_current(patched, keys.tree) and kernel.tree.is_dir()
        if is_patched and cache.is_current(built, keys.build) and kernel.image.exists():
            return kernel
        for stale in (patched, built, kernel.build / "build.log"):
            stale.unlink(missing_ok=True)

        if spec.parts:
            say(f"Updating {kernel.tree}")
            tree.update(kernel.tree, pristine.path, changes)
        patched.write_text(keys.tree)

        if not cache.is_current(configured, keys.config):
            configured.unlink(missing_ok=True)
            _configure(kernel, config, config_text, spec.parts)
            configured.write_text(keys.config)

        _compile(kernel, spec.modules)
        if kernel.config().get("KRUSTVM") == "y":
            paravisor.offer(kernel.tree / tree.KRUSTVM_DIR, kernel.build / tree.KRUSTVM_DIR)
        built.write_text(keys.build)
        return kernel


@dataclass(frozen=True)
class _Keys:
    """For each step, a digest of its inputs."""

    tree: str
    config: str
    build: str


def _keys(spec: Spec, pristine: source.Source, config_text: str, changes: sync.Files) -> _Keys:
    compilers = (kbuild.compiler(spec.llvm), rust.toolchain() / "rustc")
    versions = [output(compiler, "--version") for compiler in compilers]
    common = (pristine.revision, config_text, *versions)
    kconfigs = {name: file for name, file in changes.items() if "Kconfig" in name}
    every_change = sync.content_digest(changes)
    return _Keys(
        tree=cache.digest(pristine.revision, every_change),
        config=cache.digest(*common, sync.content_digest(kconfigs)),
        build=cache.digest(*common, every_change, kbuild.BUILD_NUMBER, *spec.modules),
    )


def _tree_suffix(parts: tuple[str, ...]) -> str:
    if "host" in parts:
        return ""
    return "-guest" if parts else "-plain"


def _build_name(config: Path) -> str:
    if config.parent == CONFIGS:
        return f"build-{config.stem}"
    place = config.relative_to(CHECKOUT) if config.is_relative_to(CHECKOUT) else config
    return f"build-{cache.digest(str(place))}"


def _configure(kernel: Kernel, config: Path, text: str, parts: tuple[str, ...]) -> None:
    say(f"Configuring from {config}")
    wanted = settings = kconfig.with_krustvm(kconfig.parse(text), parts)
    ours = {kconfig.PART_OPTIONS[part][0] for part in parts}
    if kconfig.is_complete(text):
        # A whole .config holds results as well as wishes, and those follow the compiler.
        wanted = {name: wanted[name] for name in ours}
    else:
        kernel.make("tinyconfig", quiet=True)
        settings = kconfig.merge(kernel.config(), wanted)
    (kernel.build / ".config").write_text(kconfig.render(settings))
    kernel.make("olddefconfig", quiet=True)
    _check_config(kernel, wanted, ours, is_the_projects=config.parent == CONFIGS)


def _check_config(
    kernel: Kernel, wanted: kconfig.Settings, ours: set[str], *, is_the_projects: bool
) -> None:
    """Fails if Kconfig has dropped what must be on, and warns of any other difference."""
    dropped = kconfig.dropped(wanted, kernel.config())
    if dropped and is_the_projects:
        # These serve several versions, so they name options that some lack.
        known = kconfig.defined(kernel.tree)
        dropped = {name: value for name, value in dropped.items() if name in known}
    if not dropped:
        return

    lines = ["Kconfig overruled these; see what they depend on, or what selects them:"]
    lines += kconfig.render(dropped).splitlines()
    lines += re.findall(r"(?m)^# (KrustVM needs .*)", (kernel.build / ".config").read_text())
    message = "\n".join(lines)
    lost = {name for name, value in dropped.items() if value != "n"}
    if lost & ours or (lost and is_the_projects):
        raise Error(message)
    say(f"warning: {message}")


def _compile(kernel: Kernel, modules: tuple[str, ...]) -> None:
    say(f"Building in {kernel.build}")
    settings = kernel.config()
    goals = ["Image"]
    if settings.get("MODULES") == "y":
        goals += modules
    if settings.get("ARCH_BCM2835") == "y":
        goals.append(_PI_DTB)
    kernel.make(*goals)
    fresh = kernel.image.with_suffix(".new")
    shutil.copyfile(kernel.build / "arch/arm64/boot/Image", fresh)
    fresh.replace(kernel.image)
