/* What the agents have of one workload, and how that becomes one recording. */
#pragma once

#include <jansson.h>

#include "user/store/recording.h"

/* The lists are stb_ds arrays. One thread at a time may add. */
struct harvest {
    size_t agent_count, recording_count;
    char **sources;   /* the containers and images that it came from */
    char **absences;  /* agents that did not answer, and pods that are not being recorded */
    char **remarks;   /* on recordings that hold nothing or cannot be stored */
    char **workloads; /* all that the agents have in the namespace */

    struct harvest_image {
        char *name;
        struct recording recording;
    } * images;
    struct gap *gaps, *node_gaps;
    json_t *starts; /* by container: the images whose start was missed, or true if one was seen */
};

/* Adds `sentence` to one of the lists unless it is there, and takes it over. */
void harvest_list(char ***list, char *sentence);

/* `row` describes the recording, as an agent lists it. Takes over `part`. */
void harvest_add_recording(struct harvest *harvest, json_t *row, struct recording *part);

/* A page of a node's journal that is about the workload, or about the whole node. */
void harvest_add_page(struct harvest *harvest, json_t *page, const char *node);

/* Needs a recording. Code is unobserved in the result if a missing part may well have run it. */
struct recording harvest_finish(struct harvest *harvest);

void harvest_deinit(struct harvest *harvest);
