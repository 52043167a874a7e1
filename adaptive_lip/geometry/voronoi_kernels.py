"""The farthest vertex of a Voronoi cell within a box, found without building the whole cell.

A cell starts as the box. A ray from the site to the farthest vertex meets some bisector first, and
the polytope is cut there; once the ray meets none, that vertex is the cell's own farthest. Every
polytope on the way holds the cell, so stopping early gives a radius that is only too large.

Degenerate sites need no special case. A vertex always has d labelled planes and d neighbours, even
where several vertices coincide, and a new vertex is interpolated along an edge and never solved
for. So each vertex lies on or outside its own planes, and the cones of their normals cover every
direction, which a cut preserves whichever way rounding sorts the vertices. Those two facts put the
cell inside the vertices' hull. Bisectors are moved outward by more than interpolation can lose.
"""

import numpy as np

from ..arrays import ROUNDING, Array, Index, Mask
from .compiled import kernel
from .kd_tree import FlatTree

_SAME = 1e-250  # sites within this squared distance count as one, as their margin would underflow


@kernel(error_model="numpy")
def farthest_vertices(
    tree: FlatTree, sides: Array, which: Index, enough: Array, room: int
) -> tuple[Array, Mask]:
    """For each of the tree's points `which`, its cell's farthest vertex, relative to the point.

    The box is [0, sides]. A cell is left as soon as its radius is at most `enough`, or when it
    needs over `room` vertices; the mask says which cells were finished instead.
    """
    sites, _, rows, low, high = tree
    d, leaves = sites.shape[1], len(rows) // 2
    vertices, settled = np.empty((len(which), d)), np.zeros(len(which), np.bool_)
    place, reach = np.empty((room, d)), np.empty(room)  # reach is |place|², or −1 once cut off
    # Vertex v lies on the planes labels[v], and leaving plane s takes it to vertex links[v, s].
    labels, links = np.empty((room, d), np.uint32), np.empty((room, d), np.uint32)
    parity = np.empty(room, np.uint32)  # the exclusive or of a vertex's labels
    height = np.empty(room)  # above the plane being cut
    free, gone = np.empty(room, np.uint32), np.empty(room, np.uint32)
    born, born_slot = np.empty(room, np.uint32), np.empty(room, np.uint32)
    born_of = np.empty(room, np.uint32)
    site, centre, normal = np.empty(d), np.empty(d), np.empty(d)
    path, stack = np.empty(64, np.intp), np.empty(128, np.intp)

    for job in range(len(which)):
        # The siblings on the way down to the site's leaf, and that leaf, hold all the sites.
        node, depth = 1, 0
        while node < leaves:
            node = 2 * node + (which[job] >= rows[2 * node, 1])
            path[depth] = node ^ 1
            depth += 1
        path[depth] = node
        used, spare, label = 1 << d, 0, 2 * d
        for k in range(d):
            site[k] = sites[which[job], k]
        for v in range(used):
            reach[v], parity[v] = 0.0, 0
            for k in range(d):
                upper = (v >> k) & 1
                place[v, k] = upper * sides[k] - site[k]
                labels[v, k], links[v, k] = 2 * k + upper, v ^ (1 << k)
                reach[v] += place[v, k] ** 2
                parity[v] ^= 2 * k + upper

        while True:
            far, most = 0, -1.0
            for v in range(used):
                if reach[v] > most:
                    far, most = v, reach[v]
            for k in range(d):
                vertices[job, k] = place[far, k]
                centre[k] = site[k] + place[far, k]
            if most <= enough[job] ** 2:
                break

            # Shoot the ray. A bisector that it meets before the share t of its length belongs to
            # a site inside the ball that has its centre there and passes through this site.
            hit, t, level, margin = -1, 1.0, 0.0, 0.0
            top = depth + 1
            for k in range(top):
                stack[k] = path[k]
            while top:
                top -= 1
                node, gap = stack[top], 0.0
                for k in range(d):
                    gap += (min(max(centre[k], low[node, k]), high[node, k]) - centre[k]) ** 2
                if gap > t * t * most * (1 + 1e-9):
                    continue
                if node < leaves:
                    stack[top], stack[top + 1] = 2 * node, 2 * node + 1
                    if which[job] < rows[2 * node, 1]:
                        stack[top], stack[top + 1] = 2 * node + 1, 2 * node
                    top += 2
                    continue
                for j in range(rows[node, 0], rows[node, 1]):
                    along, square = 0.0, 0.0
                    for k in range(d):
                        step = sites[j, k] - site[k]
                        along += step * place[far, k]
                        square += step * step
                    if _SAME < square < 2 * t * along:
                        slack = 0.0
                        for k in range(d):
                            slack += ROUNDING * abs(sites[j, k] - site[k]) * sides[k]
                        if along > square / 2 + 2 * slack:
                            hit, t, level, margin = j, square / (2 * along), square / 2, slack
                            for k in range(d):
                                centre[k] = site[k] + t * place[far, k]
            if hit < 0:
                settled[job] = True
                break

            # Spread from the farthest vertex over all that the bisector cuts off, and put a new
            # vertex on each edge that leads to one that stays.
            level += margin
            height[far] = -level
            for k in range(d):
                normal[k] = sites[hit, k] - site[k]
                height[far] += normal[k] * place[far, k]
            gone[0], reach[far] = far, -1.0
            cut, done, births = 1, 0, 0
            while done < cut and used + d <= room:
                out = gone[done]
                done += 1
                for s in range(d):
                    other = links[out, s]
                    if reach[other] < 0:
                        continue
                    above = -level
                    for k in range(d):
                        above += normal[k] * place[other, k]
                    if above > margin:
                        gone[cut], reach[other], height[other] = other, -1.0, above
                        cut += 1
                        continue
                    if spare:
                        spare -= 1
                        new = free[spare]
                    else:
                        new = np.uint32(used)
                        used += 1
                    share = above / (above - height[out]) if above < 0 else 0.0
                    entered, square = parity[other] ^ parity[out] ^ labels[out, s], 0.0
                    for k in range(d):
                        place[new, k] = place[other, k] + share * (place[out, k] - place[other, k])
                        square += place[new, k] ** 2
                        labels[new, k] = labels[out, k]
                        if labels[other, k] == entered:
                            links[other, k] = new
                    reach[new], parity[new] = square, parity[out] ^ labels[out, s] ^ label
                    labels[new, s], links[new, s], links[out, s] = label, other, new
                    born[births], born_slot[births], born_of[births] = new, s, out
                    births += 1
            if done < cut:
                break

            # Two new vertices are neighbours if a path of cut-off ones joins them around a 2-face.
            for birth in range(births):
                out, entry = born_of[birth], born_slot[birth]
                for s in range(d):
                    if s == entry:
                        continue
                    here, there = out, links[out, s]
                    leave, keep = labels[out, s], labels[out, entry]
                    while reach[there] < 0:
                        leave, keep = keep, np.uint32(parity[there] ^ parity[here] ^ leave)
                        slot = 0
                        for k in range(d):
                            slot += k * (labels[there, k] == leave)
                        here, there = there, links[there, slot]
                    links[born[birth], s] = there
            for k in range(cut):
                free[spare + k] = gone[k]
            spare += cut
            label += 1
    return vertices, settled
