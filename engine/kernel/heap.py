"""Pairing heaps in one shared table of nodes, least key first. Any node can be removed at once.

A heap is the number of a header node, whose child is the root. Node 0 stands for none, and its key is infinite.
"""

from engine.kernel.state import Node, State


def top(state: State, heap: int) -> Node:
    """The least node. In an empty heap that is node 0, whose item is 0."""
    nodes = state.nodes
    return nodes[nodes[heap].child]


def is_empty(state: State, heap: int) -> bool:
    return state.nodes[heap].child == 0


def push(state: State, heap: int, key: float, rank: int, item: int) -> int:
    """Returns the node, which `remove` takes."""
    nodes = state.nodes
    number = state.free_node
    if number:
        state.free_node = nodes[number].next
    else:
        number = state.node_count
        state.node_count = number + 1
    nodes[number].item = item
    _link(state, number, heap, key, rank)
    return number


def move(state: State, number: int, heap: int, key: float, rank: int) -> None:
    _unlink(state, number)
    _link(state, number, heap, key, rank)


def remove(state: State, number: int) -> None:
    _unlink(state, number)
    state.nodes[number].next = state.free_node
    state.free_node = number


def _link(state: State, number: int, heap: int, key: float, rank: int) -> None:
    nodes = state.nodes
    node = nodes[number]
    node.key = key
    node.rank = rank
    root = nodes[heap].child
    if root and not _is_less(node, nodes[root]):
        node.child = 0
        _adopt(state, root, number)
    else:
        node.child, node.next, node.previous = root, 0, heap
        nodes[root].previous = nodes[heap].child = number


def _unlink(state: State, number: int) -> None:
    nodes = state.nodes
    node = nodes[number]
    heir = node.next
    if node.child:
        # Its children, as one tree, take its place.
        tree = _merge_siblings(state, node.child) if nodes[node.child].next else node.child
        nodes[tree].next = heir
        nodes[heir].previous = tree
        heir = tree
    before = nodes[node.previous]
    if before.child == number:
        before.child = heir
    else:
        before.next = heir
    nodes[heir].previous = node.previous


def pop(state: State, heap: int) -> int:
    """Remove the least node and return its item, or 0 if there is none."""
    number = state.nodes[heap].child
    if number:
        remove(state, number)
    return state.nodes[number].item


def _is_less(node: Node, other: Node) -> bool:
    return node.key < other.key or (node.key == other.key and node.rank < other.rank)


def _adopt(state: State, parent: int, child: int) -> None:
    nodes = state.nodes
    nodes[child].next, nodes[child].previous = nodes[parent].child, parent
    nodes[nodes[parent].child].previous = child
    nodes[parent].child = child


def _merge(state: State, one: int, other: int) -> int:
    if _is_less(state.nodes[other], state.nodes[one]):
        one, other = other, one
    _adopt(state, one, other)
    return one


def _merge_siblings(state: State, number: int) -> int:
    """In pairs from the left, then from the right: this is what keeps a removal logarithmic."""
    nodes = state.nodes
    pairs = 0
    while number:
        tree, partner = number, nodes[number].next
        number = nodes[partner].next
        if partner:
            tree = _merge(state, tree, partner)
        nodes[tree].next = pairs
        pairs = tree
    root, pairs = pairs, nodes[pairs].next
    while pairs:
        tree, pairs = pairs, nodes[pairs].next
        root = _merge(state, root, tree)
    return root
