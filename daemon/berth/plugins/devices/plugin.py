from berth.engine.plugin import Plugin


class DeviceShare(Plugin[None]):
    pass
