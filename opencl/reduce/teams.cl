/* Sharing the lines of a tensor (outer, size, inner) among work-items.
 *
 * A group of GROUP items is split into teams of 1 << shift, and each team has one line. Neighbouring
 * items read neighbouring memory: they are members of one team if inner is 1, and else of different ones. */

typedef struct {
    index_t line;
    int member, size, stride; /* `stride` is the distance between members within the group */
} Team;

INLINE Team my_team(int shift, int members_are_neighbours) {
    const int id = get_local_id(0), teams = GROUP >> shift;
    Team team;
    team.size = 1 << shift;
    team.stride = members_are_neighbours ? 1 : teams;
    team.member = members_are_neighbours ? id & (team.size - 1) : id >> (popcount(GROUP - 1) - shift);
    team.line = (index_t)get_group_id(0) * teams + (members_are_neighbours ? id >> shift : id & (teams - 1));
    return team;
}

/* The k-th of a member's values from row r on, in a line of `rows` values that starts `at`. */
#define ROW(p, k, instead) (r + k * team.size < rows ? (p)[at + (r + k * team.size) * stride] : instead)

/* Leaves the combination of all members' `value` in each. Every item of the group must get here.
 * Two rounds of about sqrt(size) reads need fewer barriers than a tree does. */
#define TEAM_COMBINE(team, shared, value, COMBINE)                                              \
    do {                                                                                        \
        const int id = get_local_id(0), leader = id - team.member * team.stride;                \
        const int parts = 1 << (popcount(team.size - 1) / 2);                                   \
        shared[id] = value;                                                                     \
        barrier(CLK_LOCAL_MEM_FENCE);                                                           \
        if (team.member < parts) {                                                              \
            for (int m = parts; m < team.size; m += parts) value = COMBINE(value, shared[id + m * team.stride]); \
            shared[id] = value;                                                                 \
        }                                                                                       \
        barrier(CLK_LOCAL_MEM_FENCE);                                                           \
        value = shared[leader];                                                                 \
        for (int m = 1; m < parts; m++) value = COMBINE(value, shared[leader + m * team.stride]); \
    } while (0)
