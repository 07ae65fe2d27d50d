from berth.engine.plugin import Plugin


class VolumeRestrictions(Plugin[None]):
    pass
