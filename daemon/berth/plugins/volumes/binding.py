from berth.engine.plugin import Plugin


class VolumeBinding(Plugin[None]):
    pass
