/* Small convolutions in float64, and their gradients for the input, as plain loops over the sweeps. */
#include <string.h>

#include "kernels/matmul/sweep.h"

/* Each of the `groups` takes `ins` channels to `outs`, by weights that are `in_step` and `out_step` apart. */
TK_PARAMS(doubles_params, images, groups, ins, outs, in_step, out_step);
TK_BUFFERS(doubles_buffers,
    double *out;
    const double *x;
    const double *filter;
    const sweep *sweeps TK_LENGTH(3);
    const phase *phases;);

typedef struct {
    doubles_params p;
    doubles_buffers b;
} doubles_job;

static void add_tap(const doubles_params *p, double *restrict out, const double *x, const double *weights) {
    for (i64 group = 0; group < p->groups; group++, x += p->ins, weights += p->ins * p->outs)
        for (i64 o = 0; o < p->outs; o++) {
            double sum = 0;
            for (i64 i = 0; i < p->ins; i++) sum += x[i] * weights[i * p->in_step + o * p->out_step];
            *out++ += sum;
        }
}

/* `to` and `from` count the output's and the input's places along the axes before `axis`. */
static void add_axis(const doubles_job *job, int axis, i64 to, i64 from, i64 weights) {
    const doubles_params *p = &job->p;
    const sweep s = job->b.sweeps[axis];
    const phase *own = phases_of(job->b.sweeps, job->b.phases, axis);
    for (const phase *f = own; f < own + s.phases; f++)
        for (i64 j = 0; j < f->outputs; j++)
            for (i64 tap = 0; tap < f->taps; tap++) {
                const i64 at = j * s.stride + tap * s.dilation - f->before;
                if (at < 0 || at >= s.size) continue;
                const i64 out = to * s.out + f->first + j * s.out_step, in = from * s.size + at;
                const i64 first = weights + f->weights + tap * s.tap_step;
                if (axis < 2)
                    add_axis(job, axis + 1, out, in, first);
                else
                    add_tap(p, job->b.out + out * p->groups * p->outs, job->b.x + in * p->groups * p->ins, job->b.filter + first);
            }
}

static int convolve_doubles(const void *params, const void *buffers) {
    const doubles_job job = {*(const doubles_params *)params, *(const doubles_buffers *)buffers};
    const sweep *s = job.b.sweeps;
    memset(job.b.out, 0, (size_t)(job.p.images * s[0].out * s[1].out * s[2].out * job.p.groups * job.p.outs) * sizeof(double));
    for (i64 image = 0; image < job.p.images; image++) add_axis(&job, 0, image, image, 0);
    return TK_OK;
}

TK_EXPORT(conv_doubles, TK_KERNEL(convolve_doubles, doubles_params, doubles_buffers));
