"""Lets tox's environments share a folder, which tox would otherwise empty for each new name."""

from tox.plugin import impl
from tox.tox_env.info import Info
from tox.tox_env.python.virtual_env.runner import VirtualEnvRunner


class NamelessInfo(Info):
    """The record of how a folder was set up. Other packages or another Python still renew it."""

    def compare(self, value, section, *more, **keys):
        if section == "ToxEnv":
            value = value | {"name": "shared"}
        return super().compare(value, section, *more, **keys)


class SharedRunner(VirtualEnvRunner):
    @staticmethod
    def id():
        return "shared"

    @property
    def cache(self):
        return NamelessInfo(self.env_dir)


@impl
def tox_register_tox_env(register):
    register.add_run_env(SharedRunner)
