from berth.engine.plugin import Plugin


class NodeVolumeLimits(Plugin[None]):
    pass
