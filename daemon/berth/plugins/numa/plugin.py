from berth.engine.plugin import Plugin


class NodeNUMAResource(Plugin[None]):
    pass
