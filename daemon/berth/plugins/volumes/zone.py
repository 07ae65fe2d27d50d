from berth.engine.plugin import Plugin


class VolumeZone(Plugin[None]):
    pass
